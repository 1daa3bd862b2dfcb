from os_ken.base.app_manager import OSKenApp
from planting import plant

plant("a_listener_that_says_in_sync_is_believed")


class Planted(OSKenApp):
    pass
