"""Networks: input scaling, torsos, and the layouts that give Q and perhaps V."""

from dqv.networks.model import Model, build_model, outline_model

__all__ = ["Model", "build_model", "outline_model"]
