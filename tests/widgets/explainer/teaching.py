"""Small tensors, and ways to read a lesson."""

import numpy as np

import tensorviz as tv
from tensorviz.widgets.explainer.presenter import ExplainerPresenter
from tensorviz.widgets.render.wire import pack, unpack

A = np.array([[1, 2, 3], [4, 5, 6]])
B = np.array([[1, 0, 2, 1], [0, 1, 1, 2], [2, 1, 3, 0]])
BIAS = np.array([10, 20, 30, 40])


def dense(a, b, bias):
    return a @ b + bias


def softmax(z):
    e = np.exp(z)
    total = e.sum(1, keepdims=True)
    return e / total


def traced(fn, *args, **options):
    with np.errstate(all="ignore"):
        return tv.trace(fn, *args, **options)


def failing(fn, *args):
    """Give the trace of code that must raise."""
    try:
        tv.trace(fn, *args)
    except Exception as error:
        return error.tensorviz_trace
    raise AssertionError("It did not raise.")


def scene_of(trace, step=-1, **options):
    """Give a step's scene as it arrives in the page."""
    state = unpack(pack(ExplainerPresenter(trace, step, **options).state()))
    return state["scenes"][state["steps"][str(state["step"])][0]]


def words(spans):
    return "".join(span if isinstance(span, str) else span[0] for span in spans)


def formula(scene, *index):
    flat = np.ravel_multi_index(index, scene["result"]["shape"]) if index else 0
    return words(scene["readings"][str(flat)]["formula"])


def said(scene):
    """Give all the sentences of a scene."""
    return " ".join([f"{words(scene['shapes'])}: {scene['rule']}", *scene["notes"]])
