"""The source of a driver for an imaginary board, to install with `common.plugin`."""

# It takes only fixed shapes and Add, doubles its input, and tells what it was asked for.
BOARD = """
    import sys
    from infer_cli.driver import *

    class Driver(Device, Executable):
        def __init__(self, info):
            if info.device_id > 1:
                raise DeviceError(f"{info} is unavailable: unplugged", hint="plug it in")
            self.info = info
            self.description = Description(
                name="board", vendor="tests", type="accelerator", precisions=("fp16", "fp32"),
                performance_modes=True)

        def count(self):
            return 3

        def refusals(self, graph, config):
            others = [node for node in graph.to_onnx().graph.node if node.op_type != "Add"]
            return [Refusal(node.op_type, node.output[0], "no kernel") for node in others]

        def prepare(self, graph, config, export_to=None):
            dims = [d.dim_value for d in graph.to_onnx().graph.input[0].type.tensor_type.shape.dim]
            print(graph.inputs[0].shape, dims, config.precision, config.performance_mode,
                  config.priority, dict(self.info.options), file=sys.stderr)
            return self

        def run(self, inputs):
            return {"y": inputs["x"] * 2 + self.info.device_id}
"""
