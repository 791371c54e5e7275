"""Convert small networks to TFLite, and store LiteRT's outputs beside them.

pip install tensorflow-cpu ai-edge-litert pillow
python tests/generators/tflite_cases.py [CASE...]
"""

import sys
from pathlib import Path

import flatbuffers
import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from keras import layers, ops

FOLDER = Path(__file__).parents[1] / "data/lite"
MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
INT16 = tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8


def convert(model, form, images):
    """Return a Keras model or a concrete function as TFLite, in one of the converter's forms."""
    if isinstance(model, keras.Model):
        converter = tf.lite.TFLiteConverter.from_keras_model(model)
    else:
        converter = tf.lite.TFLiteConverter.from_concrete_functions([model], tf.Module())
    if form not in ("float", "outside", "flex"):
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if form in ("int8", "uint8", "core", "int16", "int4"):
        converter.representative_dataset = lambda: ([image[None]] for image in images)
    if form in ("int8", "uint8", "int16"):
        converter.inference_input_type = converter.inference_output_type = getattr(tf, form)
    if form == "int16":
        converter.target_spec.supported_ops = [INT16]
    if form == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if form == "flex":
        converter.target_spec.supported_ops.add(tf.lite.OpsSet.SELECT_TF_OPS)
    converter._experimental_use_buffer_offset = form == "outside"
    return with_int4_matrix(converter.convert()) if form == "int4" else converter.convert()


def with_int4_matrix(content):
    """Keep 4 bits of the last dense layer's weights. The converter cannot, after training."""
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    graph, dense = model.subgraphs[0], schema.FullyConnectedOptionsT
    layer = [op for op in graph.operators if isinstance(op.builtinOptions, dense)][-1]
    matrix, bias = (graph.tensors[position] for position in layer.inputs[1:])
    weights, offsets = model.buffers[matrix.buffer], model.buffers[bias.buffer]
    nibbles = (weights.data.view(np.int8) // 19).view(np.uint8) & 15
    weights.data, matrix.type = nibbles[::2] | nibbles[1::2] << 4, schema.TensorType.INT4
    offsets.data = (offsets.data.view(np.int32) // 19).view(np.uint8)
    for tensor in (matrix, bias):
        tensor.quantization.scale = tensor.quantization.scale * 19
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def save(stem, content, images):
    """Write a model, and what LiteRT gives for each of the images, one at a time."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    stem.with_suffix(".tflite").write_bytes(content)
    runtime = Interpreter(model_content=content)
    (port,) = runtime.get_input_details()
    runtime.resize_tensor_input(port["index"], images[:1].shape)
    runtime.allocate_tensors()
    scale, zero = port["quantization"]
    if scale:
        limits = np.iinfo(port["dtype"])
        images = np.rint(images / scale + zero).clip(limits.min, limits.max).astype(port["dtype"])
    rows = []
    for image in images:
        runtime.set_tensor(port["index"], image[None])
        runtime.invoke()
        rows.append([runtime.get_tensor(out["index"]) for out in runtime.get_output_details()])
    outputs = {f"output_{n}": np.concatenate(parts) for n, parts in enumerate(zip(*rows))}
    np.savez_compressed(stem.with_suffix(".npz"), input_0=images, **outputs)


def perturb(model, images):
    """Vary the biases and scales, and fit the batch norms to the images, so no branch is silent."""
    random = np.random.default_rng(0)
    for weight in model.trainable_weights:
        if len(weight.shape) == 1:
            is_scale = weight.name not in ("bias", "beta")
            weight.assign(random.normal(1 if is_scale else 0, 0.2, weight.shape))
    for layer in model.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.0
        if isinstance(layer, layers.Dropout):
            layer.rate = 0.0
    model(images, training=True)


def conv(x, filters, size=1, strides=1, activation="relu", **more):
    x = layers.Conv2D(filters, size, strides, "same", use_bias=False, **more)(x)
    return layers.Activation(activation)(layers.BatchNormalization()(x))


def mobile():
    """The blocks of MobileNet V2 and V3 and of EfficientNet, with Teachable Machine's head."""
    image = keras.Input((16, 16, 3))
    x = conv(image, 8, 3, activation="hard_swish")
    x = layers.DepthwiseConv2D(3, 2, depth_multiplier=2)(layers.ZeroPadding2D(((0, 1), (0, 1)))(x))
    x = conv(layers.ReLU(6)(x), 24, activation="swish")
    y = layers.DepthwiseConv2D(5, padding="same", activation="relu6")(x)
    gate = layers.Reshape((1, 1, 24))(layers.GlobalAveragePooling2D()(y))
    gate = layers.Conv2D(24, 1, activation="hard_sigmoid")(conv(gate, 4))
    x = x + conv(y * gate, 24, activation="linear")
    x = layers.Dense(48, "relu")(layers.GlobalAveragePooling2D()(x))
    return keras.Model(image, layers.Dense(5, "softmax")(x))


def branches():
    """The blocks of ResNet, Inception, DenseNet, NASNet and ShuffleNet."""
    image = keras.Input((17, 15, 3))
    x = layers.MaxPool2D(3, 2)(layers.ZeroPadding2D(1)(conv(image, 8, 3)))
    pooled = layers.AveragePooling2D(3, 1, "same")(x)
    x = layers.Concatenate()([conv(x, 4, (1, 3), groups=2), conv(x, 4, 3, dilation_rate=2), pooled])
    x = layers.ReLU()(layers.BatchNormalization()(x))
    x = layers.Reshape((9, 8, 16))(layers.Permute((1, 2, 4, 3))(layers.Reshape((9, 8, 2, 8))(x)))
    left, right = ops.split(x, 2, -1)
    moved = layers.Cropping2D(((1, 0), (1, 0)))(layers.ZeroPadding2D(((0, 1), (0, 1)))(left))
    x = layers.AveragePooling2D(1, 2)(moved) + layers.MaxPool2D(3, 2, "same")(conv(right, 8))
    return keras.Model(image, layers.Dense(5)(layers.Flatten()(layers.ReLU()(x))))


def convnext():
    image = keras.Input((16, 16, 3))
    x = layers.Normalization(mean=[0.1, 0.2, 0.3], variance=[0.5, 0.6, 0.7])(image)
    x = layers.LayerNormalization()(layers.Conv2D(8, 4, 4)(x))
    y = layers.LayerNormalization()(layers.Conv2D(8, 3, padding="same", groups=8)(x))
    x = x + layers.Dense(8)(layers.Dense(16, "gelu")(y))
    return keras.Model(image, layers.Dense(5)(layers.GlobalAveragePooling2D()(x)))


class ClassToken(layers.Layer):
    def build(self, shape):
        self.token = self.add_weight((1, 1, shape[2]), "random_normal")
        self.positions = self.add_weight((1, shape[1] + 1, shape[2]), "random_normal")

    def call(self, x):
        return tf.concat([tf.tile(self.token, [tf.shape(x)[0], 1, 1]), x], 1) + self.positions


def vit(side=16, patch=4, width=8, depth=1, classes=5):
    image = keras.Input((side, side, 3))
    x = ClassToken()(layers.Reshape((-1, width))(layers.Conv2D(width, patch, patch)(image)))
    for _ in range(depth):
        y = layers.LayerNormalization()(x)
        x = x + layers.MultiHeadAttention(2, width // 2)(y, y)
        x = x + layers.Dense(width)(layers.Dense(2 * width, "gelu")(layers.LayerNormalization()(x)))
    return keras.Model(image, layers.Dense(classes)(layers.LayerNormalization()(x)[:, 0]))


def function(body, shape=(1, 6, 5, 4)):
    return tf.function(body).get_concrete_function(tf.TensorSpec(shape))


def mixed(x):
    """Pass a tensor through a convolution, after which a converter holds it channels first."""
    return tf.nn.conv2d(
        x, np.random.default_rng(0).normal(size=(1, 1, 4, 4)).astype("f"), 1, "SAME"
    )


def arithmetic(x):
    x, resize = mixed(x), tf.compat.v1.image
    positive = tf.abs(x) + 0.5
    return [
        *(tf.tanh(x), tf.nn.elu(x), tf.nn.leaky_relu(x, 0.3), tf.nn.gelu(x, True), tf.exp(x), -x),
        *(tf.math.log(positive), tf.sqrt(positive), positive**1.5, x / positive, tf.square(x)),
        *(tf.maximum(x, x[..., :1]), tf.minimum(x, [0.0, 1, 2, 3]), tf.clip_by_value(x, -1, 1)),
        *(tf.nn.log_softmax(x), tf.nn.softmax(x), tf.nn.l2_normalize(x, -1), tf.floor(x)),
        *(tf.reduce_max(x, [1, 2]), tf.reduce_min(x, 3), tf.reduce_sum(x, 1, keepdims=True)),
        *(tf.argmax(x, 3), tf.cast(tf.cast(x, tf.int32), tf.float32), tf.add_n([x, positive, -x])),
        tf.nn.local_response_normalization(x, 1, 2.0, 0.3, 0.75),
        tf.matmul(x, positive, transpose_a=True),
        tf.image.resize(x, (9, 8)),
        tf.image.resize(x, (9, 8), "nearest"),
        resize.resize_bilinear(x, (4, 9), align_corners=True),
        resize.resize_bilinear(x, (11, 3)),
        resize.resize_nearest_neighbor(x, (11, 3), align_corners=True),
        resize.resize_nearest_neighbor(x, (4, 9)),
    ]


def moving(x):
    x, pads = mixed(x), [[0, 0], [1, 2], [2, 0], [0, 1]]
    return [
        *(tf.pad(x, pads, mode) for mode in ("CONSTANT", "REFLECT", "SYMMETRIC")),
        tf.pad(x, pads, constant_values=2.0),
        *(x[:, ::-2, 1:-1], x[..., 2], x[:, None, 1, :, ::3], tf.reverse(x, [3])),
        *(tf.slice(x, [0, 1, 2, 0], [-1, 3, -1, 2]), tf.gather(x, [3, 0, 0], axis=3)),
        *(tf.gather(x, 2, axis=1), tf.tile(x, [1, 2, 1, 3]), tf.stack([x, x * 2], 2)),
        *(*tf.unstack(x, axis=3)[1:3], *tf.split(x, [1, -1], 1), tf.transpose(x, [0, 2, 3, 1])),
        *(tf.reshape(x, [1, 2, 3, 20]), tf.reshape(x, [1, 10, 3, 4]), tf.reshape(x, [1, 8, 15])),
        tf.broadcast_to(x[:, :1], [1, 3, 5, 4]),
    ]


def across_batch(x):
    """A graph that uses its first axis for something other than the batch."""
    x = mixed(x)
    return tf.reshape(tf.nn.softmax(tf.concat([x, x * x], 0), 0), [1, -1])


def any_size():
    image = keras.Input((None, None, 3))
    x = layers.PReLU(keras.initializers.RandomNormal(), shared_axes=[1, 2])(
        conv(image, 4, 3, 2, None)
    )
    return keras.Model(image, layers.Dense(5)(layers.GlobalMaxPooling2D()(x)))


def plain():
    image = keras.Input((8, 8, 3))
    return keras.Model(image, layers.Dense(5, "softmax")(layers.Flatten()(conv(image, 4, 3, 2))))


def pruned():
    """Weights that are mostly zero, or have few values, for MindSpore Lite to pack."""
    random = np.random.default_rng(0)
    sparse = random.normal(size=(3, 3, 4, 16)) * (random.random((3, 3, 4, 16)) < 0.1)
    few = random.integers(-2, 3, (3, 3, 16, 4))
    few[0, 0, :2] = [[-2], [2]]
    first, second = np.float32(sparse), np.float32(few)
    return function(lambda x: tf.nn.conv2d(tf.nn.conv2d(x, first, 1, "SAME"), second, 1, "VALID"))


def hard_swish(x):
    """Several ranges, so that LiteRT's fixed point rounds some input the other way."""
    x = x * 12
    for _ in range(4):
        x = x * tf.nn.relu6(x + 3) * (1 / 6)
        x = tf.nn.conv2d(x, np.float32([[[[1.3]]]]), 1, "SAME") - 4
    return x


def unknown(x):
    return tf.math.erf(tf.cumsum(tf.sin(x), 1))


CASES = {
    "mobile": (mobile, "float float16 dynamic int8 uint8 core outside"),
    "branches": (branches, "float int8 int16"),
    "convnext": (convnext, "float"),
    "vit": (vit, "float core"),
    "arithmetic": (lambda: function(arithmetic), "float"),
    "moving": (lambda: function(moving), "float"),
    "any_size": (any_size, "float"),
    "described": (plain, "float int8 uint8"),  # tflite_metadata.py finishes these.
    "hard_swish": (lambda: function(hard_swish, (1, 24, 24, 1)), "int8"),
    "plain": (plain, "int4"),
    "pruned": (pruned, "float"),
    "unknown": (lambda: function(unknown), "flex"),
    "across_batch": (lambda: function(across_batch), "float"),
}


def main(*names):
    for name in names or CASES:
        build, forms = CASES[name]
        keras.utils.set_random_seed(0)
        model, random = build(), np.random.default_rng(0)
        shape = [size or 224 for size in model.inputs[0].shape[1:]]
        tints = random.uniform(0.3, 1, (32, 1, 1, shape[2]))
        pixels = np.round(random.integers(0, 256, (32, *shape)) * tints)
        if name == "any_size":  # Blocks of one colour keep the stored input small.
            pixels = pixels[:, :7, :7].repeat(32, 1).repeat(32, 2)
        if name == "described":  # The stored images are brighter than those that calibrate.
            images = np.float32((pixels - MEAN) / STD)
            calibration = np.float32((pixels * 0.6 - MEAN) / STD)
        else:
            pixels[-1, 0, :2] = [[0], [255]]  # So that the calibrated range is that of all pixels.
            images = calibration = np.float32(pixels / 127.5 - 1)
        if isinstance(model, keras.Model):
            perturb(model, images)
        for form in forms.split():
            stem, content = FOLDER / f"{name}_{form}", convert(model, form, calibration)
            if form == "flex":  # LiteRT cannot run it either.
                stem.with_suffix(".tflite").write_bytes(content)
            else:
                save(stem, content, images[:2])


if __name__ == "__main__":
    main(*sys.argv[1:])
