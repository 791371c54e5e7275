"""Making an int8 model that hands its close calls back to the float one."""
