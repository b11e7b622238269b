"""The continual-learning methods, by name. PyTorch is imported only with a method's class."""

import difflib
import pkgutil
from importlib import import_module
from typing import TYPE_CHECKING

from cl_core.errors import InputError
from cl_core.methods.settings import MethodSettings

if TYPE_CHECKING:
    from cl_core.methods.contract import Method

METHODS = {
    "graft": "graft.method:Graft",
    "cpg": "cpg.method:CPG",
    "vpt": "cpg.method:VPT",
    "clip-cpg": "clip.method:ClipCPG",
    "clip-vpt": "clip.method:ClipVPT",
    "evoprompt": "evoprompt.method:EvoPrompt",
    "evoprompt-s": "evoprompt.method:EvoPromptS",
    "finetune": "finetuning.finetune:Finetune",
    "nearest-mean": "frozen.nearest_mean:NearestMean",
    "linear-probe": "frozen.linear_probe:LinearProbe",
    "l2p": "prompts.l2p:L2P",
    "dualprompt": "prompts.dualprompt:DualPrompt",
    "coda-prompt": "prompts.coda_prompt:CodaPrompt",
    "inflora": "adapters.inflora:InfLoRA",
    "ranpac": "adapters.ranpac:RanPAC",
    "ssiat": "adapters.ssiat:SSIAT",
    "slca": "finetuning.slca:SLCA",
    "ease": "adapters.ease:EASE",
    "sd-lora": "adapters.sd_lora:SDLoRA",
    "lae": "adapters.lae:LAE",
    "c-ln": "finetuning.c_ln:CLN",
    "ewc": "finetuning.ewc:EWC",
    "lwf": "finetuning.lwf:LwF",
    "convprompt": "prompts.convprompt:ConvPrompt",
    "cprompt": "prompts.cprompt:CPrompt",
    "ovor": "prompts.ovor:OVOR",
    "esn": "prompts.esn:ESN",
    "pgp": "prompts.pgp:PGP",
    "lgcl": "prompts.lgcl:LGCL",
    "coda-prompt-s": "prompts.coda_prompt:CodaPromptS",
    "s-iprompts": "prompts.s_iprompts:SIPrompts",
    "s-liprompts": "prompts.s_liprompts:SLIPrompts",
    "hsicbo": "frozen.hsicbo:HSICBO",
    "fecam": "frozen.fecam:FeCAM",
    "layup": "adapters.layup:LayUP",
    "er": "replay.er:ER",
    "der": "replay.der:DER",
    "icarl": "replay.icarl:ICaRL",
}
"""As `family.module:Class`. Any settings of its own are `ClassSettings` in `family.settings`."""


def find_method(name: str) -> "type[Method]":
    """The class of a built-in method, or of one named as `package.module:Class`."""
    if not isinstance(name, str) or (name not in METHODS and ":" not in name):
        nearest = difflib.get_close_matches(str(name).lower(), METHODS, n=1)
        hint = f"Did you mean {nearest[0]}?" if nearest else f"Use {', '.join(METHODS)} or package.module:Class."
        raise InputError(f"method.name is {name!r}, which is not a method. {hint}")
    try:
        method = pkgutil.resolve_name(f"{__name__}.{METHODS[name]}" if name in METHODS else name)
    except (ImportError, AttributeError, ValueError) as error:
        remedy = (
            "A notebook or script defined that class. Define it again in this process first."
            if name.startswith("__main__:")
            else "Work in the folder that holds its module, or add that to PYTHONPATH."
        )
        raise InputError(f"method.name is {name!r}, which could not be imported: {error}. {remedy}") from None
    from cl_core.methods.contract import Method

    if not (isinstance(method, type) and issubclass(method, Method)):
        raise InputError(f"method.name is {name!r}, which is not a subclass of perennial.Method.")
    return method


def built_in_name(method: type) -> str | None:
    path = f"{method.__module__}:{method.__qualname__}"
    return next((name for name, own in METHODS.items() if f"{__name__}.{own}" == path), None)


def find_settings(name: str) -> type[MethodSettings]:
    """A method's `Settings`. A built-in method is not imported for them."""
    if not (isinstance(name, str) and name in METHODS):
        return find_method(name).Settings
    family, kind = METHODS[name].partition(".")[0], METHODS[name].partition(":")[2]
    return getattr(import_module(f"{__name__}.{family}.settings"), f"{kind}Settings", MethodSettings)
