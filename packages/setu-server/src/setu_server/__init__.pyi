from . import hooks as hooks
from .hooks import Look as Look
from .hooks import Seen as Seen
from .hooks import Trigger as Trigger
from .store.alerts import Alert as Alert
