"""The conformance suite, after the checklist of the tests for OpenHarmony NNRt drivers."""
