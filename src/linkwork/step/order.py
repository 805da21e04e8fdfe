"""What a scheduler tells the pods of a Job, as one value: LW_STEP.

The value is compressed JSON in base64 or, if that is too long for a variable, a file's path.
"""

import base64
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import zstandard

from linkwork.model.attempt import RunTag, StepSettings
from linkwork.model.wiring import Wiring


@dataclass(frozen=True)
class Order:
    step: StepSettings  # but for the shard
    shards: int | None = None
    # The shard of each of the Job's indexes, if it has pods for only some of the shards.
    indexes: Sequence[int] | None = None

    def packed(self) -> bytes:
        text = json.dumps(asdict(self), ensure_ascii=False, separators=(",", ":"))
        return zstandard.compress(text.encode(errors="surrogatepass"))


def order_setting(packed: bytes) -> str:
    return base64.b64encode(packed).decode()


def parse_order(text: str) -> Order:
    try:
        packed = Path(text).read_bytes() if text.startswith("/") else base64.b64decode(text)
        fields = json.loads(zstandard.decompress(packed).decode(errors="surrogatepass"))
        step = fields["step"]
        step |= {"wiring": Wiring.from_json(step["wiring"]), "run": RunTag(**step["run"])}
        return Order(**fields | {"step": StepSettings(**step)})
    except (OSError, LookupError, TypeError, ValueError, zstandard.ZstdError):
        raise ValueError(
            "is set only by an `lw submit` or `lw serve` of the same release as this pod's Linkwork"
        ) from None
