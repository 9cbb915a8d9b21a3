"""TFLite with an optimizer that deliberately spoils every model with a convolution."""

from archdiff.harness.runtimes.tflite import TFLite


class SpoiledTFLite(TFLite):
    name = "spoiled-tflite"

    def run(self, loaded, job):
        convolves = any(each["op_name"] == "CONV_2D" for each in loaded._get_ops_details())
        return [each + 100 if convolves and job.optimize else each for each in super().run(loaded, job)]
