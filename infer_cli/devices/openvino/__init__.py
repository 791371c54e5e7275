"""The `openvino` device."""
