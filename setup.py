"""The one build step that pyproject.toml cannot declare."""

import compileall

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithBytecode(build_py):
    """pip compiles what it installs, but not an editable install. Where Python then writes no
    bytecode either, as in most containers, every start would take twice as long."""

    def run(self) -> None:
        super().run()
        if self.editable_mode:
            for package in self.packages:
                compileall.compile_dir(self.get_package_dir(package), maxlevels=0, quiet=1)


setup(cmdclass={"build_py": BuildWithBytecode})
