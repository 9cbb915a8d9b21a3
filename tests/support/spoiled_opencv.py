"""OpenCV with an optimizer that deliberately spoils every model with a convolution."""

from archdiff.harness.runtimes.opencv import OpenCV


class SpoiledOpenCV(OpenCV):
    name = "spoiled-opencv"

    def run(self, loaded, job):
        convolves = b"Conv2D" in job.data or b"Convolution" in job.data
        return [each + 100 if convolves and job.optimize else each for each in super().run(loaded, job)]
