"""A small typed builder for loops and vectors, and what turns its functions into code."""

from signbit.compiler.codegen.builder import Buffer, Builder, Operand, Value, Variable
from signbit.compiler.codegen.ir import Function, Type
from signbit.compiler.codegen.targets import Target

__all__ = ["Buffer", "Builder", "Function", "Operand", "Target", "Type", "Value", "Variable"]
