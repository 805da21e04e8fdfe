# yaml-language-server: $schema=../../docs/linkwork.schema.json
name: variants
params: {MIN_QUALITY: 20}

sources:
  genome@reference: data/genome.fa
  sample: {sheet: samples.csv, id: sample, rows: lane, files: [fastq_1, fastq_2]}
  group: {sheet: samples.csv, id: group, columns: []}

defaults:
  image: variants:0.2.0
  resources: {cpu: 250m, ephemeral-storage: 1Gi}

works:
  index:
    target: reference
    depends: {genome: genome.fa}
    run: |
      cp in/genome/genome.fa out/
      samtools faidx out/genome.fa
      bowtie2-build --quiet out/genome.fa out/genome

  align: # a shard for each lane
    depends:
      sample: {items: "*.fq.gz", metadata: []} # so that another group or normal reruns nothing
      index: "*.bt2"
    split: sample
    env: {R1: "${sample.fastq_1}", R2: "${sample.fastq_2}"}
    resources: {memory: [512Mi, 4Gi]}
    run: |
      gzip --test in/sample/0/*.fq.gz
      reads=(-U "in/sample/0/$R1")
      [ -z "$R2" ] || reads=(-1 "in/sample/0/$R1" -2 "in/sample/0/$R2")
      bowtie2 -x in/index/genome "${reads[@]}" --rg-id "$LW_TARGET_ID.$lane" --rg "SM:$LW_TARGET_ID" |
        samtools fixmate -m -u - - |
        samtools sort -o out/lane.bam -

  bam:
    depends: {align: lane.bam}
    run: |
      samtools merge -c -p -u - in/align/*/lane.bam | samtools markdup - out/sample.bam
      samtools flagstat out/sample.bam > "out/$LW_TARGET_ID.flagstat"

  insert-size: # only for paired reads
    when: {sample.fastq_2: "*"}
    depends: {bam: sample.bam}
    run: samtools stats in/bam/sample.bam > "out/$LW_TARGET_ID.stats"

  somatic: # what a tumour has, and its normal lacks
    when: {sample.normal: "*"}
    depends:
      tumour: {work: bam, items: sample.bam}
      normal: {work: bam, target: "${sample.normal}", items: sample.bam}
      index: genome.fa*
    env: {QUALITY: "${params.MIN_QUALITY}"}
    run: |
      bcftools mpileup -f in/index/genome.fa -Ou in/tumour/sample.bam in/normal/sample.bam |
        bcftools call --ploidy 1 -mv -Ou |
        bcftools query -i "QUAL >= $QUALITY && GT[0] = \"alt\" && GT[1] = \"ref\"" \
          -f '%CHROM\t%POS\t%REF\t%ALT\n' > out/somatic.tsv

  pooled: # the samples of one group, called together
    depends: {group: , index: genome.fa*}
    gather:
      bam: {where: {sample.group: "${target}"}, items: sample.bam, partial: true}
    env: {QUALITY: "${params.MIN_QUALITY}"}
    run: |
      bcftools mpileup --no-version -f in/index/genome.fa -Ou in/bam/*/sample.bam |
        bcftools call --no-version --ploidy 1 -mv -Ou |
        bcftools view --no-version -i "QUAL >= $QUALITY" -o "out/$LW_TARGET_ID.vcf"
      cd out && bcftools stats "$LW_TARGET_ID.vcf" > "$LW_TARGET_ID.stats"

  report:
    target: cohort
    gather:
      bam: {items: "*.flagstat", partial: true}
      insert-size: {items: "*.stats?", partial: true}
      pooled: {items: "*.stats", partial: true}
    env: {PYTHONHASHSEED: 0}
    run: |
      multiqc in/ --outdir "$TMPDIR" --quiet --no-data-dir --module samtools --module bcftools \
        --cl-config '{no_version_check: true, show_analysis_paths: false, show_analysis_time: false}'
      cp "$TMPDIR/multiqc_report.html" "$LW_INDIR/gathered/bam.failed" out/
