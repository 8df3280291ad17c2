# shellcheck shell=bash
# maven_fetch GROUP:ARTIFACT:VERSION... puts those jars, and all that they need, into $home/lib.
maven_fetch() {
    local each group artifact release
    {
        echo '<project><modelVersion>4.0.0</modelVersion>'
        echo '<groupId>test</groupId><artifactId>server</artifactId><version>1</version><dependencies>'
        for each; do
            IFS=: read -r group artifact release <<<"$each"
            echo "<dependency><groupId>$group</groupId><artifactId>$artifact</artifactId><version>$release</version></dependency>"
        done
        echo '</dependencies></project>'
    } >"${home:?}/pom.xml"
    # Two runs of Maven at once can spoil its local repository.
    flock "${cache:?}/maven.lock" \
        mvn -q -B -f "$home/pom.xml" dependency:copy-dependencies -DincludeScope=runtime -DoutputDirectory="$home/lib"
}
