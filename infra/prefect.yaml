# For teams that deploy with `prefect deploy`. It creates the same two deployments as
# `goldline up --pool cpu --train-pool gpu`:
#   prefect deploy --all --prefect-file infra/prefect.yaml
# Both work pools must already exist. Their workers need Goldline installed, and the recipe at the path given below.
name: goldline
pull:
  - prefect.deployments.steps.set_working_directory: {directory: /tmp}

deployments:
  - name: library
    entrypoint: goldline.flows.deployments.refresh
    parameters:
      recipe: /recipes/library/recipe.yaml
      store: s3://goldline/datasets
      train_deployment: goldline-train/library
    schedules:
      - {cron: "0 3 * * *", timezone: UTC}
    concurrency_limit: {limit: 1, collision_strategy: CANCEL_NEW}
    work_pool: {name: cpu}

  - name: library
    entrypoint: goldline.flows.deployments.train
    parameters:
      recipe: /recipes/library/recipe.yaml
    concurrency_limit: {limit: 1, collision_strategy: ENQUEUE}
    work_pool: {name: gpu}
