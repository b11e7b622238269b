"""The continual-learning methods, by name."""

import difflib
import pkgutil

from cl_core.errors import InputError
from cl_core.methods.contract import Method

METHODS = {
    "graft": "cl_core.methods.graft.method:Graft",
    "cpg": "cl_core.methods.cpg.method:CPG",
    "vpt": "cl_core.methods.cpg.method:VPT",
    "clip-cpg": "cl_core.methods.clip.method:ClipCPG",
    "clip-vpt": "cl_core.methods.clip.method:ClipVPT",
    "evoprompt": "cl_core.methods.evoprompt.method:EvoPrompt",
    "evoprompt-s": "cl_core.methods.evoprompt.method:EvoPromptS",
    "finetune": "cl_core.methods.finetune:Finetune",
    "nearest-mean": "cl_core.methods.nearest_mean:NearestMean",
    "linear-probe": "cl_core.methods.linear_probe:LinearProbe",
    "l2p": "cl_core.methods.l2p:L2P",
    "dualprompt": "cl_core.methods.dualprompt:DualPrompt",
    "coda-prompt": "cl_core.methods.coda_prompt:CodaPrompt",
    "inflora": "cl_core.methods.inflora:InfLoRA",
    "ranpac": "cl_core.methods.ranpac:RanPAC",
    "ssiat": "cl_core.methods.ssiat:SSIAT",
    "slca": "cl_core.methods.slca:SLCA",
    "ease": "cl_core.methods.ease:EASE",
    "sd-lora": "cl_core.methods.sd_lora:SDLoRA",
    "lae": "cl_core.methods.lae:LAE",
    "c-ln": "cl_core.methods.c_ln:CLN",
    "ewc": "cl_core.methods.ewc:EWC",
    "lwf": "cl_core.methods.lwf:LwF",
    "convprompt": "cl_core.methods.convprompt:ConvPrompt",
    "cprompt": "cl_core.methods.cprompt:CPrompt",
    "ovor": "cl_core.methods.ovor:OVOR",
    "esn": "cl_core.methods.esn:ESN",
    "pgp": "cl_core.methods.pgp:PGP",
    "lgcl": "cl_core.methods.lgcl:LGCL",
    "coda-prompt-s": "cl_core.methods.coda_prompt_s:CodaPromptS",
    "s-iprompts": "cl_core.methods.s_iprompts:SIPrompts",
    "s-liprompts": "cl_core.methods.s_liprompts:SLIPrompts",
    "hsicbo": "cl_core.methods.hsicbo:HSICBO",
}


def find_method(name: str) -> type[Method]:
    """The class of a built-in method, or of one named as `package.module:Class`."""
    if not isinstance(name, str) or (name not in METHODS and ":" not in name):
        nearest = difflib.get_close_matches(str(name).lower(), METHODS, n=1)
        hint = f"Did you mean {nearest[0]}?" if nearest else f"Use {', '.join(METHODS)} or package.module:Class."
        raise InputError(f"method.name is {name!r}, which is not a method. {hint}")
    try:
        method = pkgutil.resolve_name(METHODS.get(name, name))
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"method.name is {name!r}, which could not be imported: {error}.") from None
    if not (isinstance(method, type) and issubclass(method, Method)):
        raise InputError(f"method.name is {name!r}, which is not a subclass of cl_core.methods.contract.Method.")
    return method
