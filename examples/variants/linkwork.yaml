# yaml-language-server: $schema=../../docs/linkwork.schema.json
defaults:
  image: variants:0.2.0
  resources: {cpu: 250m, ephemeral-storage: 1Gi}

works:
  index: # made once, on the target `lambda`
    depends: {genome: genome.fa}
    run: |
      cp in/genome/genome.fa out/
      samtools faidx out/genome.fa
      bowtie2-build --quiet out/genome.fa out/genome

  chunks: # a directory for each chunk keeps the mates together
    depends: {sample: "*.fq.gz"}
    env: {R1: "${sample.r1}", R2: "${sample.r2}", PAIRS: 2000}
    run: |
      chunk() {
        gzip -dc "in/sample/$1" |
          split -d -a 4 -l $((4 * PAIRS)) --filter "mkdir -p \$FILE && gzip -n > \$FILE/$2" - out/chunk-
      }
      chunk "$R1" 1.fq.gz
      chunk "$R2" 2.fq.gz

  align: # a shard for each chunk
    depends: {chunks: chunk-*, index@lambda: "*.bt2"}
    split: chunks
    env: {LIBRARY: "${sample.library}", MAX_INSERT: "${sample.max_insert}"}
    run: |
      bowtie2 -x in/index/genome -1 in/chunks/*/1.fq.gz -2 in/chunks/*/2.fq.gz -X "$MAX_INSERT" \
        --rg-id "$LIBRARY" --rg "LB:$LIBRARY" --rg "SM:$LW_TARGET_ID" |
        samtools fixmate -m -u - - |
        samtools sort -o out/chunk.bam -

  merge:
    depends: {align: chunk.bam}
    run: |
      samtools merge -c -p -u - in/align/*/chunk.bam | samtools markdup - out/sample.bam
      samtools index out/sample.bam

  call: # a shard for each setting
    depends: {merge: sample.bam*, index@lambda: genome.fa*}
    matrix: {MIN_BASE_QUALITY: [13, 30]}
    run: |
      bcftools mpileup --no-version -f in/index/genome.fa -Q "$MIN_BASE_QUALITY" -Ou in/merge/sample.bam |
        bcftools call --no-version --ploidy 1 -mv -Ou |
        bcftools view --no-version -i 'QUAL >= 30' -o out/calls.vcf.gz
      bcftools query -f "[%SAMPLE]\t$MIN_BASE_QUALITY\t%CHROM\t%POS\t%REF\t%ALT\t%QUAL\t%DP\n" out/calls.vcf.gz > out/calls.tsv
      echo "{\"variants\": $(wc -l < out/calls.tsv)}" > "$LW_OUTDIR/metadata.json"

  report: # one table over all samples and settings
    gather: {call@S*: calls.tsv}
    env: {LC_ALL: C} # the same order of samples everywhere
    run: |
      printf 'sample\tmin_base_quality\tchrom\tpos\tref\talt\tqual\tdepth\n' > out/variants.tsv
      cat in/call/*/*/calls.tsv >> out/variants.tsv
