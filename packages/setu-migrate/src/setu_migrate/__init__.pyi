from .report import MigrateRequest as MigrateRequest
from .report import Migration as Migration
from .run import migrate as migrate
from .run import migrate_pipeline as migrate_pipeline
