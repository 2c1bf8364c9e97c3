"""The error for a 2019 launcher that has no successor."""


def retired_launcher(module: str, technology: str) -> ImportError:
    return ImportError(
        f"{module} is gone: sagemaker_rl no longer trains with {technology}. Subclass "
        "SageMakerRayLauncher instead, as the migration page (docs/migration.md) shows.",
        name=module,
    )
