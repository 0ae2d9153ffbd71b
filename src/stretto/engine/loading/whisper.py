"""The settings of a model whose every sequence is a window of sound and its text."""

import logging
from dataclasses import replace

from stretto.core.batch import Layout, pages_for
from stretto.core.settings import EngineSettings

log = logging.getLogger(__name__)


def settings_for_windows(settings: EngineSettings, layout: Layout, context: int) -> EngineSettings:
    """A window is seldom heard again, so only those under way are kept, and none on disk."""
    for flag, is_given in (
        ("-c", settings.context not in (0, context)),
        ("--mmproj", settings.projector),
        ("--kvflash", settings.kvflash),
        ("--prefill-compression", settings.prefill_compression != "off"),
    ):
        if is_given:
            log.warning("%s is ignored: this model reads its sound a window at a time", flag)
    under_way = -(-settings.parallel * pages_for(context) * layout.page_bytes // 2**20)
    return replace(
        settings,
        context=0,
        cache_ram=under_way,
        cache_disk=0,
        projector="",
        kvflash=0,
        prefill_compression="off",
    )
