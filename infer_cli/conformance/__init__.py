"""The conformance suite for devices. It follows the checklist for OpenHarmony NNRt drivers."""
