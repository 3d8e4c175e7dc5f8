site_name: tfq
site_description: Reinforcement learning for people who need a policy in production
strict: true
# Pages are then plain files, which also open from a folder.
use_directory_urls: false

theme:
  name: material
  # Web fonts would come from another host.
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs, search.highlight]
extra:
  generator: false
extra_css: [site.css]

validation:
  absolute_links: warn
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

exclude_docs: __pycache__/

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

nav:
  - Start:
      - Overview: index.md
      - Tutorial: tutorial.md
  - Guides:
      - Train:
          - Custom environments: guides/custom-environment.md
          - Batched environments: guides/batched-environments.md
          - Choosing an algorithm: guides/choosing-an-algorithm.md
          - Monitoring and resuming: guides/training-runs.md
          - Offline RL: guides/offline-rl.md
          - Fine-tuning and imitation: guides/fine-tuning.md
          - Constrained RL: guides/constrained-rl.md
          - Multi-agent RL: guides/multi-agent.md
          - Hybrid actions and lists: guides/complex-spaces.md
          - Images and custom networks: guides/images.md
      - Evaluate and improve:
          - Evaluating a policy: guides/evaluation.md
          - Off-policy evaluation: guides/off-policy-evaluation.md
          - Comparing over seeds: guides/comparing-seeds.md
          - Hyperparameter tuning: guides/hyperparameter-tuning.md
          - Distributed training: guides/distributed-training.md
      - Deploy:
          - Serving: guides/serving.md
          - Devices and browsers: guides/edge-deployment.md
          - Sim-to-real: guides/sim-to-real.md
          - Learning in production: guides/production.md
      - Extend:
          - Using tfq from Python: guides/python.md
          - Custom algorithms: guides/custom-algorithm.md
  - Reference:
      - Command line:
          - Commands: reference/commands.md
          - Settings: reference/settings.md
          - Settings files: reference/settings-files.md
      - Python:
          - Python API: reference/api.md
          - Your objects in Python: reference/python-objects.md
          - Loaded policies: reference/policies.md
          - tfq.parts: reference/parts.md
          - The algorithm interface: reference/algorithm-interface.md
      - Inputs:
          - Environments: reference/environments.md
          - Data sets: reference/datasets.md
          - Learning from logs: reference/learning-from-logs.md
          - Decision logs: reference/decision-logs.md
      - Training:
          - The automatic choice: reference/automatic.md
          - Algorithms: reference/algorithms.md
          - Encoders and Atari: reference/networks.md
          - Runs and checkpoints: reference/runs.md
          - Settings for a plant: reference/plants.md
          - Warm starts: reference/warm-starts.md
          - Groups and studies: reference/experiments.md
          - Ray: reference/ray.md
      - Evaluation:
          - Evaluation and the gate: reference/evaluation.md
          - Off-policy estimators: reference/off-policy-evaluation.md
      - Deployment:
          - The SavedModel: reference/saved-model.md
          - ONNX and LiteRT files: reference/onnx-and-litert.md
          - The C export: reference/c.md
          - Limits and the fallback: reference/limits.md
          - The server: reference/server.md
      - Glossary: reference/glossary.md
  - Benchmarks: benchmarks.md
  - Architecture: architecture.md
