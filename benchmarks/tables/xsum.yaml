# What each part of stage one is worth on XSum. Each SFT system trains bart-base anew.
set: xsum
columns: [rouge, src_p, src_p_by_bert, supported_entities, supported_recall, broken_names, words]
compared: [rougeL, src_p, supported_entities]
systems:
  plain: {title: Plain, command: sft, configs: [xsum_cpu_sft.yaml, plain_sft.yaml], seeds: &three [42, 1, 2]}
  paper:
    title: The papers' head and TP
    <<: &sft {against: [plain], command: sft, configs: [xsum_cpu_sft.yaml]}
    options:
      copy_head: paper
      ce_weight: 0.5
      tp_reduction: sum
      tp_supported_only: false
      unlikelihood_weight: 0
      repair_references: false
  unrepaired: {title: eros's head and TP, <<: *sft, options: {repair_references: false}}
  sft: {title: "With repair: the defaults", <<: *sft, seeds: *three}
  export: {title: "Their export, without the head", against: [sft], start: sft, command: export, seeds: *three}
  first_seed: {title: "The defaults, first seed", start: sft}
  ppo: {title: Then PPO, against: [first_seed], start: sft, command: ppo, configs: [xsum_cpu_ppo.yaml]}
