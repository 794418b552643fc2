"""Replays hot loops, and scripts that are called again and again, as CUDA graphs.

Note [Traces]. One round is rehearsed on real values, through its calls, branches and short inner
loops. That leaves a trace in three parts: early Python, which computes the round's host scalars and
guards all that the trace took for granted; steps on the GPU, which become a graph; and late Python,
for what depends on numbers that the graph computes. Most rounds have no late part, so the host
runs ahead of the card.

Note [Rounds can be abandoned]. A graph reads the carried matrices at one address and writes them
at another, and prints wait until the round is over. So a round whose guard fails, or which raises
anything, has had no effect. It is then run by another trace, or as instructions, and those raise
the error in its own place. The exception is an indexed assignment to a carried matrix, which is
done in place if the trace has no late part.

`watching` finds a hot loop and hands it to a `replayer`. That has a round recorded (`tracing` walks
the IR, `builtins` sorts its calls, and `recording` writes the trace) and then run (`running`, which
gets its graphs from `capturing`).
"""
