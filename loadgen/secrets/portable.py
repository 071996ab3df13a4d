from loadgen.plan.portable import portable_target

__all__ = ["portable_target"]
