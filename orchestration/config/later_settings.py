"""Tells the settings of the first release from later ones, so that hashes stored by that release stay valid."""

from pydantic.fields import FieldInfo

from cl_core.settings import Settings

# Each class's own fields when it was first released. Never add a field: one that is not listed is a later one.
_FIRST_RELEASE = {
    "DataSettings": "source split folders label_column unreadable scenario domains test_domains tasks first_task "
    "task_sizes task_classes classes class_order train_per_class test_per_class validation test_share "
    "split_seed",
    "ImageSettings": "augment batch_crop_from resize centre_share interpolation normalize",
    "MethodSettings": "name temperature",
    "CPGSettings": "blocks length mixture experts top_k noise balance project_routers project_experts eta project "
    "scaling threshold alpha_x alpha_a energy",
    "VPTSettings": "",
    "ClipCPGSettings": "templates refine refine_samples refine_epochs",
    "ClipVPTSettings": "",
    "EvoPromptSettings": "length hidden fusion lambda_base attribution_strength correct_by alignment align_outputs cci "
    "cci_slice cci_temperature",
    "EvoPromptSSettings": "",
    "NearestMeanSettings": "",
    "GraftSettings": "rank protection distillation ramp teacher_size teaching train_later_tasks shift first_steps "
    "held_out min_gain",
    "KeyMatchingSettings": "pull start",
    "L2PSettings": "pool length top_k",
    "DualPromptSettings": "general_blocks general_length expert_blocks expert_length",
    "CodaPromptSettings": "blocks components planned_tasks length orthogonality",
    "GaussianSettings": "shrinkage follow_drift drift_shrinkage",
    "BackboneSettings": "name weights image_size",
    "RidgeSettings": "width penalty",
    "TrainSettings": "epochs batch_size lr lr_schedule lr_drops weight_decay clip_norm drop_patches precision compile "
    "micro_batch_size loader_processes checkpoint_seconds evaluate_steps",
    "Experiment": "seed classifier data images backbone method gaussian ridge train",
    "Config": "workers device trials_per_gpu retries node_wait_seconds keep_covariances",
}


def later_settings_at_default(group: Settings) -> set[str]:
    """The dotted keys that were added to a released group of settings, and that have their default.

    Such a default is how the first release behaved, so these keys can be left out of a hash. The fields of other
    classes, such as those of a new method or a user's, are never among them.
    """
    ours = (cls for cls in type(group).__mro__ if cls.__module__.startswith(("cl_core.", "orchestration.")))
    released = [cls for cls in ours if issubclass(cls, Settings) and cls.__name__ in _FIRST_RELEASE]
    known = {name for cls in released for name in _FIRST_RELEASE[cls.__name__].split()}
    fields: dict[str, FieldInfo] = released[0].model_fields if released else {}
    keys = set()
    for name, value in group:
        is_later = name in fields and name not in known
        default = fields[name].get_default(call_default_factory=True) if is_later else None
        if isinstance(value, Settings) and isinstance(default, Settings):
            unchanged = [leaf[:2] for leaf in default.leaves()]
            keys |= {f"{name}.{key}" for key, leaf, _ in value.leaves() if (key, leaf) in unchanged}
        elif isinstance(value, Settings):
            keys |= {f"{name}.{key}" for key in later_settings_at_default(value)}
        elif is_later and value == default:
            keys.add(name)
    return keys
