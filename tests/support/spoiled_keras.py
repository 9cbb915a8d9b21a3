"""TensorFlow with an optimizer that deliberately spoils every model with a convolution."""

from archdiff.harness.runtimes.tensorflow import TensorFlow


class SpoiledTensorFlow(TensorFlow):
    name = "spoiled-keras"

    def run(self, loaded, job):
        convolves = b'"class_name": "Conv2D"' in job.data
        return [each + 100 if convolves and job.optimize else each for each in super().run(loaded, job)]
