"""Flags that change nothing here: those that get a notice, and those of features that we lack.

An entry is a flag's names, the words that follow it, and after `$` its variables. A name that
follows `!` turns it off.
"""

from stretto.cli.flags.flag import Flag, Group


def _flag(entry: str) -> Flag:
    spelling, _, variables = entry.partition("$")
    parts = spelling.split()
    return Flag(
        " ".join(part for part in parts if part[0] == "-"),
        words=" ".join(part for part in parts if part[0] not in "-!"),
        env=variables,
        off=" ".join(part[1:] for part in parts if part[0] == "!"),
    )


def _ignored(reason: str, entries: str, *, unless: str = "") -> list[Flag]:
    return [_flag(entry)._replace(notice=reason, harmless=unless) for entry in entries.split(";")]


def _lacking(feature: str, entries: str, *, unless: str = "") -> list[Flag]:
    return [_flag(entry)._replace(lacks=feature, harmless=unless) for entry in entries.split(";")]


_IGNORED = (
    *_ignored(
        "it tunes llama.cpp's kernels",
        """-ub --ubatch-size N $UBATCH; -fa --flash-attn [MODE] !-no-fa !--no-flash-attn $*;
        --repack !-nr !--no-repack $*; -rtr --run-time-repack; --warmup !--no-warmup;
        -wb --warmup-batch; -bs --backend-sampling $*; -mla --mla-use N; -dsa --dsa;
        -amb --attention-max-batch N; -fmoe --fused-moe !-no-fmoe !--no-fused-moe;
        -ger --grouped-expert-routing; -no-fug --no-fused-up-gate; -mqkv --merge-qkv;
        -no-mmad --no-fused-mul-multiadd; -muge --merge-up-gate-experts; -rcache --rope-cache;
        -khad --k-cache-hadamard $*; -vhad --v-cache-hadamard $*; -fdn --fused-delta-net N;
        -gr --graph-reuse !-no-gr !--no-graph-reuse; -fidx --fused-indexer-topk;
        -dsatk --dsa-top-k N; -gap --graph-attn-precision TYPE; -wgt --worst-graph-tokens N;
        -mea --max-extra-alloc N; -ser --smart-expert-reduction N,X; --check-tensors;
        -vq --validate-quants""",
    ),
    *_ignored(
        "-t alone sets the threads; to place them, use taskset, nice or numactl",
        """-tb --threads-batch N; --threads-http N $*; -tm --threads-mtmd N; --numa MODE $*;
        -C --cpu-mask MASK; -Cr --cpu-range RANGE; --cpu-strict N; --prio N; --poll N;
        -Cb --cpu-mask-batch MASK; -Crb --cpu-range-batch RANGE; --cpu-strict-batch N;
        --prio-batch N; --poll-batch N""",
    ),
    *_ignored(
        "weights are always copied into memory",
        """--mmap !--no-mmap $*; --defer-experts;
        -dio --direct-io !-ndio !--no-direct-io $DIO; -thp --transparent-huge-pages;
        --prefetch-experts; --prefetch-experts-threads N""",
        unless="off",
    ),
    *_ignored(
        "requests always share one pool and one batch",
        """-kvu --kv-unified !-no-kvu !--no-kv-unified $*;
        -cb --cont-batching !-nocb !--no-cont-batching $*""",
        unless="on",
    ),
    *_ignored(
        "it tunes llama.cpp's cache",
        """-sps --slot-prompt-similarity X; -dt --defrag-thold X $*; --swa-full $*; --swa-compress;
        -ctxcp -ctx-ckpt --ctx-checkpoints --swa-checkpoints N $*;
        -cpent --checkpoint-every-n-tokens N $CHECKPOINT_EVERY_NT; -cms --checkpoint-min-step N;
        -ctx-ckpt-i --ctx-checkpoints-interval N; -ctx-ckpt-t --ctx-checkpoints-tolerance N;
        -ctx-ckpt-e --ctx-checkpoints-eviction MODE; -crs --cache-ram-similarity X;
        -cram-n-min --cache-ram-n-min N; --cache-idle-slots !--no-cache-idle-slots $*;
        --reasoning-tokens TAGS; -ictk --indexer-cache-type-k TYPE;
        -ctk-first --cache-type-k-first TYPE,N; -ctk-last --cache-type-k-last TYPE,N;
        -ctv-first --cache-type-v-first TYPE,N; -ctv-last --cache-type-v-last TYPE,N""",
    ),
    *_ignored(
        "--device names one GPU, which holds all pages; -ngl, -cmoe and -ot place the weights",
        """-sm --split-mode MODE $*; -ts --tensor-split X,... $*; -mg --main-gpu N $*;
        -kvo --kv-offload !-nkvo !--no-kv-offload $*; --no-host $*;
        --op-offload !--no-op-offload; -fit --fit [MODE] $*; -fitt --fit-target MIB $*;
        -fitc --fit-ctx N $*; --fit-margin MIB; -gfm --gpu-fit-margin MIB; --max-gpu N;
        -cuda --cuda-params TEXT; -op --offload-policy TEXT; -sas --scheduler-async;
        -no-ooae --no-offload-only-active-experts; -smgs --split-mode-graph-scheduling;
        -smf16 --split-mode-f16; -smf32 --split-mode-f32; -grt --graph-reduce-type TYPE""",
        unless="0|off|none",
    ),
    *_ignored(
        "a drafter shares the model's threads, context and settings",
        """-ngld --n-gpu-layers-draft --gpu-layers-draft --spec-draft-ngl N $*;
        -cd --ctx-size-draft N $*; -devd --device-draft --spec-draft-device NAME;
        -td --threads-draft --spec-draft-threads N; --spec-draft-cpu-mask MASK;
        -tbd --threads-batch-draft --spec-draft-threads-batch N; --spec-draft-cpu-range RANGE;
        --spec-draft-cpu-strict N; --spec-draft-prio N; --spec-draft-poll N;
        --spec-draft-cpu-mask-batch MASK; --spec-draft-cpu-range-batch RANGE;
        --spec-draft-cpu-strict-batch N; --spec-draft-prio-batch N; --spec-draft-poll-batch N;
        -ctkd --cache-type-k-draft --spec-draft-type-k TYPE $* SPEC_DRAFT_CACHE_TYPE_K;
        -ctvd --cache-type-v-draft --spec-draft-type-v TYPE $* SPEC_DRAFT_CACHE_TYPE_V;
        -otd --override-tensor-draft --spec-draft-override-tensor RULE;
        -cmoed --cpu-moe-draft --spec-draft-cpu-moe $* SPEC_DRAFT_CPU_MOE;
        -ncmoed --n-cpu-moe-draft --spec-draft-n-cpu-moe --spec-draft-ncmoe N
        $* SPEC_DRAFT_N_CPU_MOE; -draft --draft-params TEXT""",
    ),
    *_ignored(
        "it tunes llama.cpp's drafters",
        """--spec-draft-p-split --draft-p-split X; --spec-replace OLD NEW;
        --spec-draft-backend-sampling !--no-spec-draft-backend-sampling;
        --spec-ckpt-mode --recurrent-ckpt-mode MODE;
        -mtprot --mtp-requantize-output-tensor TYPE""",
    ),
    *_ignored("--spec-type auto, the default, tunes itself", "--spec-autotune"),
    *_ignored(
        "it tunes llama.cpp's image encoder",
        "--mtmd-kq-type TYPE; --mmproj-offload !--no-mmproj-offload $*",
        unless="off",
    ),
    *_ignored(
        "it sets up llama.cpp's page; this one takes its defaults from the sampling flags",
        """--ui-config --webui-config JSON $* WEBUI_CONFIG;
        --ui-config-file --webui-config-file FILE $* WEBUI_CONFIG_FILE""",
    ),
    *_ignored("templates always run in Jinja", "--jinja !--no-jinja $*; --peg", unless="on"),
    *_ignored(
        "replies are always parsed; to keep thoughts in the text, use --reasoning-format none",
        "--skip-chat-parsing !--no-skip-chat-parsing $*",
        unless="off",
    ),
    *_ignored("each route ends its streams as its clients expect", "--send-done"),
    *_ignored("give embd_normalize in the request", "--embd-normalize N", unless="2"),
    *_ignored(
        "it tunes llama.cpp's log",
        """--log-colors [MODE] $* =LLAMA_LOG_COLORS; --log-format FORMAT; --perf !--no-perf $*;
        --log-prefix !--no-log-prefix $* =LLAMA_LOG_PREFIX; --verbose-prompt; --minilog;
        --no-display-prompt; -co --color [MODE]; -ld --logdir FOLDER; --log-enable; --log-append;
        --log-new""",
    ),
)

_LACKING = (
    *_lacking(
        "OuteTTS and its vocoder; for speech, name a Piper or Soprano voice with --voice",
        """-mv --model-vocoder FILE; -hfv -hfrv --hf-repo-v REPO $*; -hffv --hf-file-v FILE $*;
        --tts-use-guide-tokens""",
    ),
    *_lacking(
        "tools that the server runs, and a proxy for them",
        """--tools NAMES $*; --ui-mcp-proxy --webui-mcp-proxy !--no-ui-mcp-proxy
        !--no-webui-mcp-proxy $* WEBUI_MCP_PROXY""",
        unless="off|none",
    ),
    *_lacking(
        "conversations on the server; the page keeps them in the browser",
        "--sql-save-file FILE; --sqlite-zstd-ext-file FILE",
    ),
    *_lacking(
        "RPC back ends; for replicas on many machines, see `stretto cluster`", "--rpc HOSTS $*"
    ),
    *_lacking("expiring logit biases", "--expiring-logit-bias-file FILE"),
)

PEERS = Group("", (*_IGNORED, *_LACKING))
