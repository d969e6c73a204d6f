"""What a source of models declares."""

from dataclasses import dataclass

from etdrift.registry.discovery import Registry, Spec


@dataclass(frozen=True, kw_only=True)
class SourceSpec(Spec):
    """A suite's `source: name:MODEL` calls `implementation(MODEL, **options)` in the toolchain.

    That returns what a factory returns. The fields below are for the sources that work in another way.
    """

    kind = "source"

    suffix: str | None = None  # a suite names a file with this suffix, and writes no `name:` before it
    takes_folders: bool = False  # MODEL may be a folder's path, which starts with . or / or ~
    takes_model_spec: bool = False  # the implementation gets the whole `ModelSpec` in place of MODEL
    # A suite names the factory itself, and the implementation finds it from a `CodeRef` and a folder.
    is_users_code: bool = False
    # The package that downloads its models. Such a source has stock samples, and reproducers get a pickle.
    hub_package: str | None = None
    # module:function that copies what MODEL needs into a reproducer's folder, and returns an expression
    # for its factory. By default, a reproducer calls the implementation.
    script: str | None = None
    # module:function that gives its models' tags, so that a suite can name several by a glob or a tag.
    catalog: str | None = None

    def __post_init__(self) -> None:
        if self.options:
            raise TypeError("a source has no `options` class; its function takes the model's `options`")


SOURCES = Registry("etdrift.sources", SourceSpec)


def code_source() -> SourceSpec:
    return next(each for each in SOURCES if each.is_users_code)
