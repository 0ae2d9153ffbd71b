"""Gives a model the drafter with weights that its settings call for."""

from dataclasses import replace

from stretto.core.drafting import HEAD_TYPES, DraftSettings
from stretto.core.errors import ModelError
from stretto.models import FAMILIES, Wiring
from stretto.models.blocks.decoder import Decoder
from stretto.models.drafters import lucebox
from stretto.models.drafters.dflash import DFlash
from stretto.models.drafters.eagle3 import Eagle3
from stretto.models.drafters.model import DraftModel
from stretto.models.drafters.mtp import Mtp, has_mtp
from stretto.models.drafters.network import DraftNetwork, check_vocabulary, misfit
from stretto.models.source import Source
from stretto.weights.locate import locate
from stretto.weights.model_file import ModelFile


def with_drafter(wiring: Wiring, settings: DraftSettings) -> Wiring:
    stages, target, decoder = settings.options.stages, wiring.source, wiring.network
    named = [stage.type for stage in stages or () if stage.type in HEAD_TYPES]
    if stages is not None and not named:
        return wiring
    drafter: DraftNetwork | None = None
    if settings.model:
        if not isinstance(decoder, Decoder):
            raise ModelError(
                f"{target.file.path.name} takes no drafter: it is not a language model"
            )
        source = Source(ModelFile.open(locate(settings.model)), target.context, drafts=True)
        drafter = _from_file(source, target, decoder)
    elif settings.mtp and isinstance(decoder, Decoder) and has_mtp(target):
        drafter = Mtp(target, target, decoder)
    for kind in named:
        if not drafter:
            lack = "the model has no such head; " if kind == Mtp.type else ""
            raise ModelError(f"--spec-type {kind}: {lack}name its weights with -md or -hfd")
        if kind != drafter.type:
            raise ModelError(
                f"--spec-type {kind}: {drafter.source.file.path} is for {drafter.type}"
            )
    return replace(wiring, drafter=drafter)


def _from_file(source: Source, target: Source, decoder: Decoder) -> DraftNetwork:
    if source.family in lucebox.FAMILIES:
        source = Source(lucebox.as_dflash(source, target), target.context, drafts=True)
    check_vocabulary(source, target)
    if has_mtp(source) and not source.holds("blk.0.attn_norm.weight"):
        return Mtp(source, target, decoder)
    drafter: DraftNetwork
    if source.family == "eagle3":
        drafter = Eagle3(source, target, decoder)
    elif source.family == "dflash":
        drafter = DFlash(source, target, decoder)
    else:
        own = FAMILIES[source.family](source) if source.family in FAMILIES else None
        if not isinstance(own, Decoder) or source.family == "gemma-embedding":
            raise misfit(source, target, f"it is of the family {source.family[:80]!r}")
        drafter = DraftModel(source, decoder, own)
    source.check_all_used()
    return drafter
