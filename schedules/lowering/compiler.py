"""LLVM IR in; object code, assembly or PTX out."""

from __future__ import annotations

from functools import cache

from llvmlite import binding as llvm
from llvmlite import ir

from schedules.target import Isa


@cache
def _machine(isa: Isa) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(isa.triple)
    return target.create_target_machine(isa.cpu, isa.features, opt=2, reloc="pic", codemodel="small")


def optimise(module: ir.Module | str, isa: Isa) -> llvm.ModuleRef:
    """Templates emit code that is already vectorised and unrolled, so a few clean-up passes do."""
    machine = _machine(isa)
    parsed = llvm.parse_assembly(str(module), llvm.create_context())
    parsed.data_layout = str(machine.target_data)
    parsed.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    passes.run(parsed, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return parsed


def object_code(module: ir.Module | str, isa: Isa) -> bytes:
    return bytes(_machine(isa).emit_object(optimise(module, isa)))


def assembly(module: ir.Module | str, isa: Isa) -> str:
    """The CPU's assembly text, or PTX."""
    return str(_machine(isa).emit_assembly(optimise(module, isa)))
