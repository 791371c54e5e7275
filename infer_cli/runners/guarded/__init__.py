"""Classifying in low precision on a CPU, with the close calls run again in fp32."""
