"""Ultralytics' own `predict`: yolo_predict.py MODEL VIDEO PORT TOPIC"""

import json
import os
import sys

import paho.mqtt.client as mqtt

os.environ |= {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false"}
from ultralytics import YOLO

model, video, port, topic = sys.argv[1:]
client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
client.connect("127.0.0.1", int(port))
client.loop_start()
for result in YOLO(model, task="detect").predict(video, conf=0.5, stream=True, verbose=False):
    sent = client.publish(topic, json.dumps(result.boxes.data.tolist()), qos=1)
sent.wait_for_publish()
client.disconnect()
