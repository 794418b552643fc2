"""Which calls run together as one kernel. Nothing here depends on the device."""
