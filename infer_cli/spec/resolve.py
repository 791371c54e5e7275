"""`resolve`: from a user's options to a Spec."""

from infer_cli.spec.options import ModelOptions
from infer_cli.spec.resolver import Resolver
from infer_cli.spec.spec import Spec


def resolve(options: ModelOptions) -> Spec:
    """Load a model, and work out how to classify with it. Each way imports its own modules."""
    if options.has_words:
        from infer_cli.spec.categories.words import words_spec

        spec = words_spec(options)
    elif options.as_backbone:
        from infer_cli.spec.backbone import backbone_spec

        spec = backbone_spec(Resolver(options), options.output_name)
    else:
        spec = Resolver(options).spec()
    if options.groups is None:
        return spec
    from infer_cli.spec.categories.groups import grouped

    return grouped(spec, options.groups, options.encoding)
