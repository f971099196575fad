"""Runs another program that the kernel kills when the thread that started it ends."""

import os
import signal
import sys

from agent.support.child import die_with_parent

if __name__ == "__main__":
    die_with_parent()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(sys.argv[1], sys.argv[1:])
