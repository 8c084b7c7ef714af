"""The options of the Iceberg connector."""

from __future__ import annotations

from typing import Self

from pydantic import Field, model_validator

import setu
from setu_files.storage import scheme_of
from setu_lake.config import LakeConfig, LakeSinkConfig

_REST_OPTIONS = "warehouse", "token", "credential", "oauth_url", "oauth_scope", "sigv4"


class IcebergConfig(LakeConfig):
    catalog: setu.Url | None = Field(
        None,
        description="A REST catalog's https:// address, or a SQL catalog's postgresql:// or"
        " sqlite:/// URL. By default it is the file catalog.db in a local folder.",
    )
    namespace: str = Field(
        "default",
        pattern=r"^[^.]+(\.[^.]+)*$",
        description="The tables' namespace in the catalog, with dots between its levels.",
    )
    catalog_name: str = Field(
        "default", min_length=1, description="The name under which a SQL catalog lists its tables."
    )
    warehouse: str | None = Field(None, description="Which of a REST catalog's warehouses to use.")
    token: setu.Secret | None = Field(None, description="A REST catalog's bearer token.")
    credential: setu.Secret | None = Field(
        None, description="A REST catalog's OAuth2 client, as ID:SECRET."
    )
    oauth_url: setu.Url | None = Field(
        None, description="Where the credential gets a token, if not from the catalog."
    )
    oauth_scope: str | None = Field(None, description="The scope to ask for, if not `catalog`.")
    sigv4: str | None = Field(
        None, description="Sign a REST catalog's requests for this AWS service, such as glue."
    )

    @property
    def catalog_url(self) -> str:
        if self.catalog:
            return self.catalog.get_secret_value()
        return f"sqlite:///{self.path.rstrip('/')}/catalog.db"

    @property
    def has_rest_catalog(self) -> bool:
        return scheme_of(self.catalog_url) in ("http", "https")

    @model_validator(mode="after")
    def _fits_the_catalog(self) -> Self:
        if not self.catalog and scheme_of(self.path):
            raise ValueError(
                "Iceberg tables on an object store need a catalog; give the option catalog, as"
                " https://HOST for a REST catalog or postgresql://HOST/DATABASE for a SQL one"
            )
        if self.has_rest_catalog:
            if self.catalog_name != "default":
                raise ValueError("catalog_name is for a SQL catalog; a REST one takes warehouse")
            if "@" in self.catalog_url.split("/")[2]:
                raise ValueError("give a REST catalog's login as the option token or credential")
            if sum(map(bool, (self.token, self.credential, self.sigv4))) > 1:
                raise ValueError("give only one of token, credential and sigv4")
            if (self.oauth_url or self.oauth_scope) and not self.credential:
                raise ValueError("oauth_url and oauth_scope need the option credential")
        elif not self.catalog_url.startswith(("sqlite:///", "postgresql://", "postgres://")):
            raise ValueError("catalog must begin with https://, postgresql:// or sqlite:///")
        elif given := [name for name in _REST_OPTIONS if getattr(self, name)]:
            raise ValueError(f"{given[0]} applies only to a REST catalog; leave it out")
        return self


class IcebergSinkConfig(IcebergConfig, LakeSinkConfig):
    pass
