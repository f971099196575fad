"""Prints the rate of `invoke` alone, on one real frame: bare.py MODEL VIDEO INTERPRETERS THREADS"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import cv2
from ai_edge_litert.interpreter import Interpreter

INVOKES = 200

model, video, interpreters, threads = *sys.argv[1:3], *map(int, sys.argv[3:])
frame = cv2.VideoCapture(video).read()[1]


def load():
    interpreter = Interpreter(model, num_threads=threads)
    interpreter.allocate_tensors()
    [model_input] = interpreter.get_input_details()
    pixels = cv2.resize(frame, model_input["shape"][2:0:-1])[None, :, :, ::-1]
    interpreter.set_tensor(model_input["index"], pixels.copy())
    interpreter.invoke()
    return interpreter


def work(interpreter):
    for _ in range(INVOKES // interpreters):
        interpreter.invoke()


loaded = [load() for _ in range(interpreters)]
with ThreadPoolExecutor(interpreters) as pool:
    start = time.perf_counter()
    list(pool.map(work, loaded))
    print(INVOKES / (time.perf_counter() - start))
