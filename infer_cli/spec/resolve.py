"""`resolve`: from a user's options to a Spec."""

from infer_cli.spec.families import stored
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

        return backbone_spec(Resolver(options), options.output_name)
    else:
        spec = Resolver(options).spec()
    if options.groups is not None:
        from infer_cli.spec.categories.groups import grouped

        spec = grouped(spec, options.groups, options.encoding)
    is_as_stored = options.groups is None and not options.has_words
    has_own = is_as_stored and stored.number(spec.graph, "threshold") is not None
    if options.threshold is None and not has_own and not spec.gives_lone_score:
        return spec
    from infer_cli.spec.thresholds import apply_threshold

    return apply_threshold(spec, options.threshold)
