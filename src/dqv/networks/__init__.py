"""Networks: input scaling, a torso, and a head that gives Q and perhaps V."""

from dqv.networks.model import Model, build_model, outline_model

__all__ = ["Model", "build_model", "outline_model"]
