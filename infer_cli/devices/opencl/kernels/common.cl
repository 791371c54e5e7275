// The host puts this file before every other, and defines each function's name (CLIP, ...) as its code.

#define MAX_AXES 8

// A size or a stride for each axis, the innermost first. Unused axes have size 1.
typedef struct { int of[MAX_AXES]; } Axes;

// Returns the offset in memory of the element with this flat index.
static inline int offset_of(int index, const Axes sizes, const Axes strides) {
    int offset = 0;
    #pragma unroll
    for (int axis = 0; axis < MAX_AXES; axis++)
        if (index) offset += index % sizes.of[axis] * strides.of[axis], index /= sizes.of[axis];
    return offset;
}

// Unlike fmax and fmin, these propagate NaN.
static inline float greater(float x, float y) { return x < y || y != y ? y : x; }
static inline float lesser(float x, float y) { return x > y || y != y ? y : x; }
// If low is above high, the result is high, as in ONNX's Clip.
static inline float between(float x, float low, float high) {
    x = x < low ? low : x;
    return x > high ? high : x;
}

// x, y and z are operands, and a and b are the function's scalar parameters.
static inline float apply(int function, float x, float y, float z, float a, float b) {
    switch (function) {
        case CLIP: return between(x, a, b);
        case LEAKY_RELU: return x < 0 ? a * x : x;
        case PRELU: return x < 0 ? y * x : x;
        case ELU: return x < 0 ? a * expm1(x) : x;
        case SIGMOID: return 1 / (1 + exp(-x));
        case HARD_SIGMOID: return between(a * x + b, 0, 1);
        case HARD_SWISH: return x * between(x / 6 + 0.5f, 0, 1);
        case TANH: return tanh(x);
        case ERF: return erf(x);
        case GELU: return 0.5f * x * (1 + erf(x * M_SQRT1_2_F));
        case GELU_TANH: return 0.5f * x * (1 + tanh(0.7978845608f * (x + 0.044715f * x * x * x)));
        case SOFTPLUS: return x > 20 ? x : log1p(exp(x));
        case MISH: return x * tanh(x > 20 ? x : log1p(exp(x)));
        case EXP: return exp(x);
        case LOG: return log(x);
        case SQRT: return sqrt(x);
        case ABS: return fabs(x);
        case RECIPROCAL: return 1 / x;
        case AFFINE: return a * x + b;
        case ADD: return x + y;
        case SUB: return x - y;
        case MUL: return x * y;
        case DIV: return x / y;
        case POW: return pow(x, y);
        case MAX: return greater(x, y);
        case MIN: return lesser(x, y);
        case MULTIPLY_ADD: return x * y + z;
        default: return x;
    }
}
