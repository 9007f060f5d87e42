"""Prints whether TFLite Micro takes each FILE:BYTES. Too small an arena may crash it, so each try is a process."""

import os
import sys

from tflite_micro.python.tflite_micro import runtime

for word in sys.argv[1:]:
    path, _, size = word.rpartition(":")
    if not (child := os.fork()):
        try:
            runtime.Interpreter.from_file(path, arena_size=int(size))
            os._exit(0)
        finally:
            os._exit(1)
    print(os.waitpid(child, 0)[1] == 0, flush=True)
