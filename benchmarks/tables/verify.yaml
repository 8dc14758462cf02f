# What `--verify` gains for an untrained model, with the plain NLI model as its checker.
set: xsum
rows: 48
columns: [unsupported, rougeL, src_p, density, words]
compared: [unsupported]
systems:
  greedy:
    title: Greedy
    start: google/flan-t5-base
    flags: --max-source-length 384 --max-target-length 64 --min-target-length 0 --num-beams 1 --no-repeat-ngram-size 0
  beams:
    title: 4 beams
    against: [greedy]
    start: google/flan-t5-base
    flags: --max-source-length 384 --max-target-length 64 --min-target-length 0 --num-beams 4 --length-penalty 1
  verify:
    title: Greedy with `--verify`
    against: [greedy]
    start: google/flan-t5-base
    flags: >
      --max-source-length 384 --max-target-length 64 --min-target-length 0 --num-beams 1 --no-repeat-ngram-size 0
      --verify --checker nli:MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli
