# DPO and PPO on the checker's rewards, from flan-t5-base. `eros data filter` writes xsum/filtered.jsonl.
set: xsum
rows: 112
columns: &columns [unsupported, rougeL, src_p, supported_entities, density, words]
compared: *columns
systems:
  untrained:
    title: Untrained
    start: google/flan-t5-base
    flags: --max-source-length 384 --max-target-length 64 --min-target-length 0 --num-beams 4 --length-penalty 1
  sft: {command: sft, configs: [xsum_claims_sft.yaml, plain_sft.yaml], train_file: xsum/filtered.jsonl}
  dpo:
    title: SFT and DPO
    against: [untrained]
    start: sft
    command: dpo
    configs: [xsum_claims_dpo.yaml]
    options: {max_train_samples: 320}
  ppo:
    title: SFT and PPO
    against: [untrained]
    start: sft
    command: ppo
    configs: [xsum_claims_ppo.yaml]
    options: {max_train_samples: 600}
