"""Callbacks for `fit`: a held-out score, TensorBoard, and checkpoints that resume."""

from migan_keras.callbacks.checkpoint import Checkpoint
from migan_keras.callbacks.held_out_score import HeldOutScore
from migan_keras.callbacks.tensor_board import TensorBoard

__all__ = ["Checkpoint", "HeldOutScore", "TensorBoard"]
