"""TensorFlow Lite through the user's own libtensorflowlite_c.so."""

from __future__ import annotations

import os

from archdiff.harness.runtimes.tflite import TFLite, _Library


class TFLiteC(TFLite):
    def start(self) -> str:
        self._library = _Library(os.environ["ARCHDIFF_LIBRARY"])
        return str(self._library.c.TfLiteVersion().decode())
