"""Every kind of model that the audit loads by name."""

from posenc.auditing.loaders import factory, language_model
from posenc.auditing.loaders.base import LoadedModel, Loader, Request

# The first that accepts a name loads it.
LOADERS = [
    Loader(factory.accepts, factory.load),
    Loader(lambda name: True, language_model.load),  # any other name may be on the Hub
]


def load(request: Request) -> LoadedModel:
    return next(loader for loader in LOADERS if loader.accepts(request.name)).load(request)
