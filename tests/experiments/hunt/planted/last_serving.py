from os_ken.base.app_manager import OSKenApp
from planting import plant

plant("the_last_copy_that_serves_stands")


class Planted(OSKenApp):
    pass
