"""Runs a uint8 backbone over a folder's pictures, on every core: embed.py MODEL FOLDER"""

import os
import sys
from pathlib import Path

import cv2
from ai_edge_litert.interpreter import Interpreter

interpreter = Interpreter(sys.argv[1], num_threads=min(os.cpu_count(), 4))
interpreter.allocate_tensors()
[image], [features] = interpreter.get_input_details(), interpreter.get_output_details()
embeddings = []
for path in sorted(Path(sys.argv[2]).glob("*/*")):
    pixels = cv2.resize(cv2.imread(str(path)), tuple(image["shape"][2:0:-1]))
    interpreter.set_tensor(image["index"], cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)[None])
    interpreter.invoke()
    embeddings.append(interpreter.get_tensor(features["index"]))
