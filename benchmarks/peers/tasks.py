"""The same job through MediaPipe Tasks: tasks.py MODEL VIDEO PORT TOPIC"""

import itertools
import json
import sys

import cv2
import mediapipe
import paho.mqtt.client as mqtt
from mediapipe.tasks.python import BaseOptions, vision

model, video, port, topic = sys.argv[1:]
options = vision.ObjectDetectorOptions(
    BaseOptions(model_asset_path=model), vision.RunningMode.VIDEO, score_threshold=0.5
)

client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
client.connect("127.0.0.1", int(port))
client.loop_start()

capture = cv2.VideoCapture(video)
with vision.ObjectDetector.create_from_options(options) as detector:
    for milliseconds in itertools.count(0, 33):
        if (frame := capture.read()[1]) is None:
            break
        image = mediapipe.Image(mediapipe.ImageFormat.SRGB, cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))
        found = [
            {
                "label": each.categories[0].category_name,
                "score": each.categories[0].score,
                "box": vars(each.bounding_box),
            }
            for each in detector.detect_for_video(image, milliseconds).detections
        ]
        sent = client.publish(topic, json.dumps(found), qos=1)
sent.wait_for_publish()
client.disconnect()
