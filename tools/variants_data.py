"""`python -m tools.variants_data`: writes the simulated genome and reads of examples/variants."""

import gzip
import random

from tools.programs import ROOT

LENGTH, READ, FRAGMENTS = 3000, 75, 300
# The positions, from 1, at which each sample differs from the genome.
PLANTED = {
    "N1": [500, 1100],
    "T1": [500, 1100, 1700, 2300],
    "S2": [800],
    "S3": [800, 2000],
    "X4": [1400],
}
LANES = {"T1": 2}
SINGLE, BROKEN = "S2", "X4"
_OPPOSITE = str.maketrans("ACGT", "TGCA")


def fastq(name, reads):
    text = "".join(f"@{name}:{n}\n{read}\n+\n{'I' * len(read)}\n" for n, read in enumerate(reads))
    return gzip.compress(text.encode(), mtime=0)


def main():
    luck, data = random.Random(0), ROOT / "examples/variants/data"
    data.mkdir(exist_ok=True)
    genome = "".join(luck.choices("ACGT", k=LENGTH))
    lines = (genome[start : start + 60] for start in range(0, LENGTH, 60))
    (data / "genome.fa").write_text("\n".join([">toy", *lines, ""]))
    for sample, positions in PLANTED.items():
        bases = (b.translate(_OPPOSITE) if n in positions else b for n, b in enumerate(genome, 1))
        own = "".join(bases)
        for lane in range(1, LANES.get(sample, 1) + 1):
            starts = (luck.randrange(LENGTH - 300) for _ in range(FRAGMENTS))
            fragments = [own[start : start + luck.randint(200, 300)] for start in starts]
            mates = [fragments, [each[::-1].translate(_OPPOSITE) for each in fragments]]
            for mate, reads in enumerate(mates[: 1 if sample == SINGLE else 2], 1):
                packed = fastq(f"{sample}:{lane}", (read[:READ] for read in reads))
                if sample == BROKEN and mate == 2:
                    packed = packed[: len(packed) // 2]  # as after a transfer that broke off
                (data / f"{sample}_L{lane}_R{mate}.fq.gz").write_bytes(packed)


if __name__ == "__main__":
    main()
