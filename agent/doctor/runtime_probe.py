"""Runs a tiny model, as a child: a wheel for another processor or libc may crash on import."""

import sys

from agent.support.child import die_with_parent
from agent.support.errors import one_line


def main() -> None:
    die_with_parent()
    try:
        import cv2
        import numpy

        from agent.runtime.edgetpu.probe import tiny_model
        from agent.runtime.session import Session, resolve_runtime, runtime_version

        runtime = resolve_runtime(sys.argv[1])
        Session(tiny_model(), runtime).invoke()
    except Exception as error:
        print(one_line(error))
        sys.exit(1)
    libraries = f"numpy {numpy.__version__}, OpenCV {cv2.__version__}"
    print(f"{runtime} {runtime_version(runtime)}, {libraries}")


if __name__ == "__main__":
    main()
