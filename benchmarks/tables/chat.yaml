# Both stages for a small chat model. dialogsum/shortest.jsonl holds the 128 shortest training rows.
set: dialogsum
rows: 80
columns: &columns [rougeL, words]
compared: *columns
systems:
  sft: {title: SFT, command: sft, configs: [dialogsum_chat_sft.yaml]}
  grpo:
    title: GRPO
    against: [sft]
    start: sft
    command: ppo
    configs: [dialogsum_chat_ppo.yaml]
    train_file: dialogsum/shortest.jsonl
