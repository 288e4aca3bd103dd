"""Writes models/: small networks as Larq Compute Engine converts them, and what it then computes.

Run it in the environment that benchmarks/larq_engine.py describes.
"""

from pathlib import Path

import larq
import larq_compute_engine as lce
import numpy as np
import tensorflow as tf
from tensorflow.keras import Input, Model, Sequential, layers

FOLDER = Path(__file__).parent / "models"
SIGNS = {"input_quantizer": "ste_sign", "kernel_quantizer": "ste_sign", "use_bias": False}
ONES = {"padding": "same", "pad_values": 1.0}


def norm():
    return layers.BatchNormalization(momentum=0.0)


def conv(filters, size=3, **options):
    return Sequential([larq.layers.QuantConv2D(filters, size, **SIGNS | options), norm()])


def thresholds():
    stem = layers.Conv2D(37, 3, 2, "same"), norm()
    binary = conv(40, **ONES), conv(33, 2, activation="relu", **ONES)
    end = layers.MaxPool2D(2, padding="same"), conv(8, (1, 3)), layers.Flatten(), layers.Dense(5)
    return Sequential([Input((13, 12, 3)), *stem, *binary, *end])


def paddings():
    x = Input((10, 9, 34))
    y = layers.MaxPool2D(3, 2, "same")(conv(34, padding="same")(x) + x)
    y = conv(6, dilation_rate=2, **ONES)(y)
    y = conv(6, activation="relu", **ONES)(y) + y
    return Model(x, conv(7, 2, strides=2, padding="same")(y))


def groups():
    binary = conv(64, groups=2, **ONES), conv(8, 1, groups=2)
    return Sequential([Input((6, 6, 64)), *binary, layers.GlobalAvgPool2D(), layers.Softmax()])


def dense():
    stem = conv(8, input_quantizer=None), layers.MaxPool2D(2), layers.Flatten()
    first, second = (larq.layers.QuantDense(units, **SIGNS) for units in (24, 4))
    return Sequential([Input((8, 8, 1)), *stem, first, norm(), second, norm()])


def floats():
    x = Input((9, 8, 3))
    y = layers.ZeroPadding2D(((1, 0), (0, 2)))(x)
    y = layers.DepthwiseConv2D(3, 2, "same", 2, activation=tf.nn.relu6)(y)
    z = layers.Conv2D(6, 3, groups=2, padding="same")(y)
    z = layers.LeakyReLU(0.2)(y - layers.PReLU("random_normal", shared_axes=[1, 2])(z))
    y = layers.AveragePooling2D(3, 2, "same")(tf.concat([y, z], -1))
    y = layers.Reshape((9, 12))(layers.Permute((2, 1, 3))(y))
    y = layers.Dense(5)(layers.Conv1D(4, 2, activation="sigmoid")(1 - y / 3))
    return Model(x, tf.nn.log_softmax(tf.reduce_max(y, 1) + tf.reduce_sum(y, 1)))


def functions():
    x = Input((4, 3, 6))
    y = x * layers.Dense(6, "sigmoid")(tf.reduce_mean(x, (1, 2), keepdims=True))
    root = tf.sqrt(tf.square(y) + 1)
    parts = tf.tanh(y), tf.abs(y), tf.maximum(x, y), tf.minimum(y, 0.3), -y, x / root
    y = tf.concat([*parts, tf.math.rsqrt(root), x * tf.nn.relu6(x + 3) * (1 / 6)], -1)
    return Model(x, tf.reduce_min(tf.pad(y, [[0, 0], [1, 0], [0, 0], [0, 2]], "CONSTANT", 0.5), 2))


def moves():
    x = Input((6, 6, 8))
    a, b = tf.split(conv(8, **ONES)(x), 2, -1)
    c, d = tf.split(a - b, [1, 3], -1)
    y = layers.UpSampling2D()(tf.concat([d, c], -1)[:, 1:5, ::2])
    y = layers.UpSampling2D(interpolation="bilinear")(tf.nn.depth_to_space(y, 2)[:, -5:, :4])
    y = tf.pad(y, [[0, 0], [1, 1], [2, 0], [0, 0]], "REFLECT")
    y = tf.image.resize(layers.Conv2DTranspose(3, 3, 2, "same")(y), (7, 9))
    return Model(x, tf.math.l2_normalize(tf.nn.space_to_depth(y[:, 1:, 1:], 2)[:, 0], -1))


def ports():
    x, hint = Input((5, 5, 8), name="image"), Input((4,), name="hint")
    y = conv(4, **ONES)(x)
    scores = layers.Dense(3, name="scores")(layers.GlobalAvgPool2D()(y) + hint)
    return Model([x, hint], [scores, layers.Conv2D(2, 1, name="boxes")(y)])


def write(network):
    tf.keras.utils.set_random_seed(0)
    model, random = network(), np.random.default_rng(0)
    for weight in model.weights:
        if "gamma" in weight.name or "beta" in weight.name or "bias" in weight.name:
            weight.assign(random.normal(0.3, 1, weight.shape))
    inputs = [random.integers(-8, 9, (3, *x.shape[1:])).astype("f4") / 4 for x in model.inputs]
    model(inputs, training=True)  # which sets the statistics
    converted = lce.convert_keras_model(model)
    engine = lce.testing.Interpreter(converted, use_reference_bconv=True)
    inputs = [x for shape in engine.input_shapes for x in inputs if x.shape[1:] == shape[1:]]
    outputs = tf.nest.flatten(engine.predict(inputs if len(inputs) > 1 else inputs[0]))
    (FOLDER / f"{network.__name__}.tflite").write_bytes(converted)
    arrays = {f"x{n}": x for n, x in enumerate(inputs)} | {
        f"y{n}": y for n, y in enumerate(outputs)
    }
    np.savez_compressed(FOLDER / f"{network.__name__}.npz", **arrays)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for each in (thresholds, paddings, groups, dense, floats, functions, moves, ports):
        write(each)
